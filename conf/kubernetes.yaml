# Two Nimbos with no persistent volume, in an existing namespace "storm".
# Set the image, ZooKeeper and the bucket first. See docs/deployment.md.

apiVersion: v1
kind: ConfigMap
metadata: {name: nimbo, namespace: storm}
data:
  # Supervisors and clients need the same ZooKeeper and seeds.
  storm.yaml: |
    storm.zookeeper.servers: [zookeeper.storm.svc.cluster.local]
    nimbus.seeds:
      - nimbo-0.nimbo.storm.svc.cluster.local
      - nimbo-1.nimbo.storm.svc.cluster.local
    storm.local.dir: /data
    nimbo.store.url: s3://my-bucket/storm
    nimbo.mirror.max.size.mb: 10240
    # For the probes. Any pod can then read the dashboard too.
    nimbo.http.address: ":6680"
    nimbo.log.format: json
---
# Clients are sent to the leader by its name, so each pod needs one. A load balancer would not do.
apiVersion: v1
kind: Service
metadata: {name: nimbo, namespace: storm}
spec:
  clusterIP: None
  # A Nimbo can lead before its first probe passes.
  publishNotReadyAddresses: true
  selector: {app: nimbo}
  ports:
    - {name: thrift, port: 6627}
    - {name: http, port: 6680}
---
# On EKS, give this account the IAM role. Elsewhere, create the Secret nimbo-s3.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nimbo, namespace: storm}
automountServiceAccountToken: false
---
# A StatefulSet only for its pods' stable names.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nimbo, namespace: storm}
spec:
  serviceName: nimbo
  replicas: 2 # one for each seed
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: nimbo}
  template:
    metadata:
      labels: {app: nimbo}
    spec:
      serviceAccountName: nimbo
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: nimbo}
      containers:
        - name: nimbo
          image: registry.example.com/nimbo:VERSION # built from conf/Dockerfile
          args: [nimbus, -c, "storm.local.hostname=$(POD_NAME).nimbo.storm.svc.cluster.local"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          envFrom:
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
            - secretRef: {name: nimbo-s3, optional: true}
          ports:
            - {name: thrift, containerPort: 6627}
            - {name: http, containerPort: 6680}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi, ephemeral-storage: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: conf, mountPath: /etc/storm, readOnly: true}
            - {name: cache, mountPath: /data}
      volumes:
        - name: conf
          configMap: {name: nimbo}
        - name: cache
          emptyDir: {sizeLimit: 16Gi} # the local copies, and room for uploads under way
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nimbo, namespace: storm}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: nimbo}
