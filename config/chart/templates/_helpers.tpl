{{- define "ebbtide.fullname" -}}
{{- $name := contains "ebbtide" .Release.Name | ternary .Release.Name (printf "%s-ebbtide" .Release.Name) -}}
{{- /* 54 leaves room for the longest suffix, -policies. */ -}}
{{- .Values.fullnameOverride | default $name | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- /* The name of the agent's DaemonSet, ServiceAccount and role. */ -}}
{{- define "ebbtide.agentName" -}}
{{ include "ebbtide.fullname" . }}-agent
{{- end -}}

{{- define "ebbtide.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "ebbtide.fullname" .) }}
{{- end -}}

{{- define "ebbtide.policiesName" -}}
{{ .Values.policies.configMap | default (printf "%s-policies" (include "ebbtide.fullname" .)) }}
{{- end -}}

{{- define "ebbtide.labels" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- /* Takes a list: the root context, and the component. */ -}}
{{- define "ebbtide.selector" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "ebbtide.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{- /* Not empty if the daemon's patches of pods can be confined. Without a cluster, Helm knows only its version. */ -}}
{{- define "ebbtide.hasAdmissionPolicy" -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- $kindsAreKnown := $apis.Has "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration" -}}
{{- $isServed := or (not $kindsAreKnown) ($apis.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") -}}
{{- if and (dig "admissionPolicy" true .Values.rbac) $isServed (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
true
{{- end -}}
{{- end -}}

{{- /* The daemon's whole config, as JSON. */ -}}
{{- define "ebbtide.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "cluster" (.Values.cluster | default $config.cluster | required "set `cluster` to the cluster's name") -}}
{{- $_ := set $config "namespace" ($config.namespace | default .Release.Namespace) -}}
{{- if not (kindIs "invalid" ($config.allow | default dict).scale_deployments) -}}
{{- fail "config.allow.scale_deployments has been removed; use config.allow.relabel_pods instead" -}}
{{- end -}}
{{- $allow := $config.allow | default dict -}}
{{- if kindIs "invalid" $allow.relabel_pods -}}
{{- $_ := set $config "allow" (set $allow "relabel_pods" (not (empty (include "ebbtide.hasAdmissionPolicy" .)))) -}}
{{- end -}}
{{- if and (dig "enabled" true (.Values.evictionWebhook | default dict)) (not $config.dry_run) -}}
{{- $_ := set $config "eviction_webhook" ($config.eviction_webhook | default dict) -}}
{{- else -}}
{{- $_ := unset $config "eviction_webhook" -}}
{{- end -}}
{{- with .Values.queueUrl -}}
{{- $urls := list -}}
{{- range $config.queue }}{{ $urls = append $urls .url }}{{ end -}}
{{- if not (has . $urls) -}}
{{- $_ := set $config "queue" (prepend ($config.queue | default list) (dict "url" .)) -}}
{{- end -}}
{{- end -}}
{{- $policy := $config.policy | default dict -}}
{{- if not (or $policy.dir $policy.configmap) -}}
{{- $_ := set $policy "configmap" (printf "%s/%s" .Release.Namespace (include "ebbtide.policiesName" .)) -}}
{{- else if .Values.settings -}}
{{- fail "`settings` would not be read, because config.policy names another source of policies" -}}
{{- end -}}
{{- set $config "policy" $policy | toJson -}}
{{- end -}}

{{- /* A map as a TOML document. Helm 3's toToml writes 5 as 5.0, which is no integer. */ -}}
{{- define "ebbtide.toml" -}}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{ include "ebbtide.tomlKey" $key }} = {{ include "ebbtide.tomlValue" $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "ebbtide.tomlKey" -}}
{{ regexMatch "^[A-Za-z0-9_-]+$" . | ternary . (toRawJson .) }}
{{- end -}}

{{- define "ebbtide.tomlValue" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
{{- range $key, $value := . -}}
{{- if not (kindIs "invalid" $value) -}}
{{- $parts = append $parts (printf "%s = %s" (include "ebbtide.tomlKey" $key) (include "ebbtide.tomlValue" $value)) -}}
{{- end -}}
{{- end -}}
{{ printf "{%s}" (join ", " $parts) }}
{{- else if kindIs "slice" . -}}
{{- range . }}{{ $parts = append $parts (include "ebbtide.tomlValue" .) }}{{ end -}}
[{{ join ", " $parts }}]
{{- else -}}
{{ toRawJson . }}
{{- end -}}
{{- end -}}
