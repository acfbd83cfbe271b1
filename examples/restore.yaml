# A larger volume, restored from the snapshot of snapshot.yaml.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: restore
spec:
  storageClassName: ebs-gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: dynamic}
---
apiVersion: v1
kind: Pod
metadata:
  name: restore
  labels:
    app: restore
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, "cat /data/log && sleep 86400"]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: restore}
