# Performance that can change later: point volumeAttributesClassName at another class. Needs Kubernetes 1.34.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: ebs-fast
driverName: ebs.csi.aws.com
parameters:
  iops: "4000"
  throughput: "250"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: attributes
spec:
  storageClassName: ebs-gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 8Gi}
  volumeAttributesClassName: ebs-fast
---
apiVersion: v1
kind: Pod
metadata:
  name: attributes
  labels:
    app: attributes
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, "date >> /data/log && sleep 86400"]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: attributes}
