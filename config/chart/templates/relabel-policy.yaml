{{- $relabels := dig "allow" "relabel_pods" false .Values.config }}
{{- $keys := dig "allow" "annotate_pods" list .Values.config | default list }}
{{- if $relabels }}{{ $keys = concat $keys (list "ebbtide.dev/relabelled" "ebbtide.dev/relabelled-from") }}{{ end }}
{{- if and (dig "admissionPolicy" true .Values.rbac) $keys }}
{{- $name := printf "%s-relabel" (include "ebbtide.fullname" .) }}
# RBAC can only let the daemon patch any part of any pod. This narrows that to the annotations that the config lists, and
# to taking labels off and putting those back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "ebbtide.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: is-the-daemon
      expression: >-
        request.userInfo.username ==
        "system:serviceaccount:{{ .Release.Namespace }}:{{ include "ebbtide.serviceAccountName" . }}"
  variables:
    - name: ours
      expression: {{ toJson $keys | quote }}
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: labelsAfter
      expression: object.metadata.?labels.orValue({}).map(key, key + "=" + object.metadata.labels[key])
    - name: labelsBefore
      expression: oldObject.metadata.?labels.orValue({}).map(key, key + "=" + oldObject.metadata.labels[key])
    - name: notedAfter
      expression: variables.after[?"ebbtide.dev/relabelled"].orValue("").split(",").filter(label, label != "")
    - name: notedBefore
      expression: variables.before[?"ebbtide.dev/relabelled"].orValue("").split(",")
  validations:
    - expression: >-
        object.spec == oldObject.spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?generateName == oldObject.metadata.?generateName
        && variables.after.all(key, key in variables.ours || variables.before[?key] == variables.after[?key])
        && variables.before.all(key, key in variables.ours || key in variables.after)
        {{- if not $relabels }}
        && object.metadata.?labels == oldObject.metadata.?labels
        {{- end }}
      reason: Forbidden
      message: ebbtide may change only a pod's labels, and the annotations that its config allows
    - expression: >-
        variables.labelsAfter.all(label, label in variables.labelsBefore || label in variables.notedBefore)
        && variables.notedAfter.all(label, label in variables.labelsBefore || label in variables.notedBefore)
        && variables.labelsBefore.all(label, label in variables.labelsAfter || label in variables.notedAfter)
      reason: Forbidden
      message: ebbtide may only take off labels that it notes in ebbtide.dev/relabelled, and put those back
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
