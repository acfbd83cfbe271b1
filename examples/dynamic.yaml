# A new volume, and a pod that appends a line to /data/log each time it starts.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dynamic
spec:
  storageClassName: ebs-gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: dynamic
  labels:
    app: dynamic
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, "date >> /data/log && sync /data/log /data && sleep 86400"]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: dynamic}
