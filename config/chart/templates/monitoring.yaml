{{- $name := include "ebbtide.fullname" . }}
{{- $selector := include "ebbtide.selector" (list . "daemon") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $selector | nindent 4 }}
spec:
  clusterIP: None
  # The metrics of a replica that is not ready are the ones most wanted.
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "ebbtide.labels" $ | fromYaml | merge (deepCopy .labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .interval | quote }}}
{{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "ebbtide.labels" $ | fromYaml | merge (deepCopy .labels) | toYaml | nindent 4 }}
{{- $spec := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- with $page := .runbookUrl }}
{{- range (first $spec.groups).rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $page (lower .alert)) }}
{{- end }}
{{- end }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-grafana
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "ebbtide.labels" $ | fromYaml | merge (deepCopy .labels) | toYaml | nindent 4 }}
data:
  ebbtide.json: {{ $.Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
{{- end }}
