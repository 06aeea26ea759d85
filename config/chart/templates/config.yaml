apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebbtide.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
data:
  ebbtide.toml: |
    {{- include "ebbtide.config" . | fromJson | include "ebbtide.toml" | trim | nindent 4 }}
{{- if .Values.policies.create }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebbtide.policiesName" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
data:
  {{- if not (hasKey .Values.policies.data "default.toml") }}
  default.toml: |
    # Settings of the bundled policy.
    {{- with .Values.settings }}{{ include "ebbtide.toml" . | trim | nindent 4 }}{{ end }}
  {{- else if .Values.settings }}
  {{- fail "`settings` would not be read, because policies.data has a default.toml too" }}
  {{- end }}
  {{- with .Values.policies.data }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with .Values.policies.binaryData }}
binaryData: {{- toYaml . | nindent 2 }}
{{- end }}
{{- else if or .Values.settings .Values.policies.data .Values.policies.binaryData }}
{{- fail "settings and policies would not be read, because policies.create is false: put them in your own ConfigMap" }}
{{- end }}
