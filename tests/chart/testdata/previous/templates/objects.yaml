{{- range $name, $os := dict "ebs-csi-node" "linux" "ebs-csi-node-windows" "windows" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
spec:
  selector:
    matchLabels: &labels
      app: ebs-csi-node
      app.kubernetes.io/name: aws-ebs-csi-driver
      app.kubernetes.io/instance: {{ $.Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector: {kubernetes.io/os: {{ $os }}}
      containers:
        - {name: ebs-plugin, image: registry.invalid/previous}
        - {name: node-driver-registrar, image: registry.invalid/previous}
---
{{- end }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ebs-csi-default-sc
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
