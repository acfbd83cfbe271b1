# A snapshot of the claim of dynamic.yaml. Needs the snapshot CRDs and snapshot-controller.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: ebs
driver: ebs.csi.aws.com
deletionPolicy: Delete
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: dynamic
spec:
  volumeSnapshotClassName: ebs
  source: {persistentVolumeClaimName: dynamic}
