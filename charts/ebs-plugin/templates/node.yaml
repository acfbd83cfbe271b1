{{- range $name, $node := include "ebs.nodeSets" . | fromYaml }}
{{- if $node.enableLinux }}
{{- $context := dict "root" $ "pod" $node }}
{{- $app := dict "app" $name }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "ebs.metadata" (dict "root" $ "name" $name "namespace" (include "ebs.nodeNamespace" $) "annotations" $node.daemonSetAnnotations) }}
spec:
  revisionHistoryLimit: {{ $node.revisionHistoryLimit }}
  {{- with $node.updateStrategy }}
  updateStrategy:
    {{- eq (.type | default "") "OnDelete" | ternary (pick . "type") . | toYaml | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      app: {{ $name }}
      {{- include "ebs.selectorLabels" $ | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ebs.labels" (list $ $node.podLabels $app) | nindent 8 }}
      annotations:
        {{- mergeOverwrite (dict
          "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false"
          "kubectl.kubernetes.io/default-container" "ebs-plugin") ($node.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "ebs.podFields" $context | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $node.terminationGracePeriodSeconds }}
      hostNetwork: {{ $node.hostNetwork }}
      tolerations:
        {{- if $node.tolerateAllTaints }}
        - operator: Exists
        {{- else }}
        {{- append ($node.tolerations | default list) (dict "key" "ebs.csi.aws.com/agent-not-ready" "operator" "Exists") | toYaml | nindent 8 }}
        {{- end }}
      initContainers:
        {{- with $node.initContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- include "ebs.registrar" $context | nindent 8 }}
      containers:
        {{- include "ebs.driverContainer" (merge (dict "root" $ "pod" $node "metricsPort" 3302) (include "ebs.nodeDriver" $context | fromYaml)) | nindent 8 }}
        {{- include "ebs.nodeLivenessProbe" $context | nindent 8 }}
      volumes:
        {{- include "ebs.nodeVolumes" $context | nindent 8 }}
{{- end }}
{{- end }}
