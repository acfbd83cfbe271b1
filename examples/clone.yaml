# A copy of the claim of dynamic.yaml. A clone is always in its source's zone.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clone
spec:
  storageClassName: ebs-gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
  dataSource: {kind: PersistentVolumeClaim, name: dynamic}
---
apiVersion: v1
kind: Pod
metadata:
  name: clone
  labels:
    app: clone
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
      persistentVolumeClaim: {claimName: clone}
