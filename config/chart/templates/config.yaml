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
  default.toml: |
    # Settings of the bundled policy.
    {{- with .Values.settings }}{{ include "ebbtide.toml" . | trim | nindent 4 }}{{ end }}
{{- else if .Values.settings }}
{{- fail "`settings` would not be read, because policies.create is false: put default.toml in your own ConfigMap" }}
{{- end }}
