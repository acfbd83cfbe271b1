# A volume with no filesystem, which the pod sees as /dev/xvda.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: block
spec:
  storageClassName: ebs-gp3
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
  volumeMode: Block
---
apiVersion: v1
kind: Pod
metadata:
  name: block
  labels:
    app: block
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, "echo hello | dd of=/dev/xvda conv=fsync && sleep 86400"]
      volumeDevices:
        - {name: data, devicePath: /dev/xvda}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: block}
