{{- $config := include "ebbtide.config" . | fromJson }}
{{- if hasKey $config "eviction_webhook" }}
{{- $name := printf "%s-webhook" (include "ebbtide.fullname" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  selector: {{- include "ebbtide.selector" (list . "daemon") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
# The daemon keeps its certificate here. The chart makes the Secret so that uninstalling removes it.
apiVersion: v1
kind: Secret
metadata:
  name: ebbtide-webhook
  namespace: {{ $config.namespace }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
---
# The daemon adds the caBundle. It is left out here, so that neither Helm nor a GitOps tool puts it back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: ebbtide
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
webhooks:
  - name: evictions.ebbtide.dev
    admissionReviewVersions: [v1]
    clientConfig:
      {{- with $config.eviction_webhook.url }}
      url: {{ . | quote }}
      {{- else }}
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
    objectSelector:
      matchExpressions:
        - {key: ebbtide.dev/own, operator: DoesNotExist}
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
{{- end }}
