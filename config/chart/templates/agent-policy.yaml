{{- if and .Values.agent.enabled .Values.agent.admissionPolicy }}
{{- $name := include "ebbtide.agentName" . }}
# RBAC can only let the agent patch every Node. This narrows that to one annotation, on the Node that its pod runs on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
      reason: Forbidden
      message: the ebbtide agent may change only the Node that its token is bound to
    - expression: >-
        object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
        && variables.after.all(key, key == "ebbtide.dev/notices" || variables.before[?key] == variables.after[?key])
        && variables.before.all(key, key == "ebbtide.dev/notices" || key in variables.after)
      reason: Forbidden
      message: the ebbtide agent may change only the annotation ebbtide.dev/notices
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
