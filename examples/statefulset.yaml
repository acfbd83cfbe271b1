# Two replicas with a volume each, on different nodes where there are enough.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: statefulset
spec:
  replicas: 2
  serviceName: statefulset
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: statefulset}
  template:
    metadata:
      labels: {app: statefulset}
    spec:
      terminationGracePeriodSeconds: 1
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: statefulset}
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -c, "date >> /data/log && sleep 86400"]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: ebs-gp3
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
