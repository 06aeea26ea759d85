{{- if .Values.agent.enabled }}
{{- $name := include "ebbtide.agentName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ebbtide.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- include "ebbtide.selector" (list . "agent") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: {{ .Values.agent.hostNetwork }}
      priorityClassName: {{ .Values.agent.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      nodeSelector: {{- toYaml .Values.agent.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.agent.tolerations | nindent 8 }}
      affinity:
        {{- with .Values.agent.affinity }}{{ toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              # These have no EC2 metadata service.
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, hybrid]}
        {{- end }}
      containers:
        - name: agent
          image: {{ include "ebbtide.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.agent.extraArgs "agent" | toJson }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with .Values.agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
{{- end }}
