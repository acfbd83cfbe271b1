{{- $classes := .Values.storageClasses | default list }}
{{- if .Values.defaultStorageClass.enabled }}
{{- $default := dict "name" "ebs-csi-default-sc" "allowVolumeExpansion" true
  "annotations" (dict "storageclass.kubernetes.io/is-default-class" "true")
  "parameters" (dict "type" "gp3" "encrypted" "true") }}
{{- /* A class's parameters are immutable, so an upgrade keeps those that it finds. */}}
{{- with lookup "storage.k8s.io/v1" "StorageClass" "" $default.name }}
{{- $_ := set $default "parameters" .parameters }}
{{- end }}
{{- $classes = append $classes $default }}
{{- end }}
{{- range $classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "ebs.metadata" (dict "root" $ "name" .name "labels" .labels "annotations" .annotations) }}
provisioner: ebs.csi.aws.com
{{ mergeOverwrite (dict "volumeBindingMode" "WaitForFirstConsumer") (omit . "name" "labels" "annotations" "provisioner" "parameters") | toYaml }}
{{ include "ebs.optionalFields" (pick . "parameters") }}
{{- end }}
{{- range .Values.volumeSnapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
{{ include "ebs.metadata" (dict "root" $ "name" .name "labels" .labels "annotations" .annotations) }}
driver: ebs.csi.aws.com
{{ pick . "deletionPolicy" "parameters" | toYaml }}
{{- end }}
