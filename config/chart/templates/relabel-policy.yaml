{{- $relabels := (include "ebbtide.config" . | fromJson).allow.relabel_pods }}
{{- $keys := dig "allow" "annotate_pods" list .Values.config | default list }}
{{- if $relabels }}{{ $keys = concat $keys (list "ebbtide.dev/relabelled" "ebbtide.dev/relabelled-from" "ebbtide.dev/do-not-disrupt") }}{{ end }}
{{- if and (include "ebbtide.hasAdmissionPolicy" .) $keys }}
{{- $name := printf "%s-relabel" (include "ebbtide.fullname" .) }}
# RBAC can only let the daemon patch any part of any pod. This narrows that to the annotations that the config lists, to
# taking labels off and putting those back, and to handing a pod from its ReplicaSet to its Deployment and back.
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
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    # Karpenter's annotation is the daemon's to change where it is noted as that.
    - name: ours
      expression: >-
        {{ toJson $keys }} + ([variables.before, variables.after].all(it,
        it[?"karpenter.sh/do-not-disrupt"] == it[?"ebbtide.dev/do-not-disrupt"]) ? ["karpenter.sh/do-not-disrupt"] : [])
    - name: labelsAfter
      expression: object.metadata.?labels.orValue({}).map(key, key + "=" + object.metadata.labels[key])
    - name: labelsBefore
      expression: oldObject.metadata.?labels.orValue({}).map(key, key + "=" + oldObject.metadata.labels[key])
    - name: notedAfter
      expression: variables.after[?"ebbtide.dev/relabelled"].orValue("").split(",").filter(label, label != "")
    - name: notedBefore
      expression: variables.before[?"ebbtide.dev/relabelled"].orValue("").split(",")
    - name: fromAfter
      expression: variables.after[?"ebbtide.dev/relabelled-from"].orValue("")
    - name: fromBefore
      expression: variables.before[?"ebbtide.dev/relabelled-from"].orValue("")
    - name: ownersAfter
      expression: object.metadata.?ownerReferences.orValue([])
    - name: ownersBefore
      expression: oldObject.metadata.?ownerReferences.orValue([])
    - name: controllerAfter
      expression: variables.ownersAfter.filter(it, it.?controller.orValue(false)).map(it, [it.apiVersion, it.kind, it.name].join(" "))
    - name: controllerBefore
      expression: variables.ownersBefore.filter(it, it.?controller.orValue(false)).map(it, [it.apiVersion, it.kind, it.name].join(" "))
    - name: keepsOtherOwners
      expression: >-
        variables.ownersAfter.filter(it, !it.?controller.orValue(false))
        == variables.ownersBefore.filter(it, !it.?controller.orValue(false))
    # A Deployment names each ReplicaSet after itself and the template hash.
    - name: isSwap
      expression: >-
        variables.controllerBefore == ["apps/v1 ReplicaSet " + variables.fromAfter]
        && variables.controllerAfter.map(it, it + "-" + oldObject.metadata.?labels[?"pod-template-hash"].orValue(""))
        == ["apps/v1 Deployment " + variables.fromAfter]
        && !object.metadata.?labels[?"pod-template-hash"].hasValue()
    - name: isSwapUndone
      expression: >-
        variables.controllerAfter == ["apps/v1 ReplicaSet " + variables.fromBefore]
        && variables.controllerBefore.all(it, it.startsWith("apps/v1 Deployment "))
  validations:
    - expression: >-
        object.spec == oldObject.spec
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?generateName == oldObject.metadata.?generateName
        && variables.after.all(key, key in variables.ours || variables.before[?key] == variables.after[?key])
        && variables.before.all(key, key in variables.ours || key in variables.after)
        {{- if not $relabels }}
        && object.metadata.?labels == oldObject.metadata.?labels
        && variables.ownersAfter == variables.ownersBefore
        {{- end }}
      reason: Forbidden
      message: ebbtide may change only a pod's labels and controller, and the annotations that its config allows
    - expression: >-
        variables.labelsAfter.all(label, label in variables.labelsBefore || label in variables.notedBefore)
        && variables.notedAfter.all(label, label in variables.labelsBefore || label in variables.notedBefore)
        && variables.labelsBefore.all(label, label in variables.labelsAfter || label in variables.notedAfter)
      reason: Forbidden
      message: ebbtide may only take off labels that it notes in ebbtide.dev/relabelled, and put those back
    - expression: >-
        variables.keepsOtherOwners && (variables.isSwap
        || (variables.isSwapUndone || variables.ownersAfter == variables.ownersBefore)
        && variables.fromAfter in ["", variables.fromBefore])
      reason: Forbidden
      message: ebbtide may only hand a pod from its ReplicaSet to that one's Deployment, and back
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
