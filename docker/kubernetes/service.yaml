# Replicas of the API that share a calibration in Redis. Push the image, name it below, and:
#
#   kubectl create secret generic oodgate --from-literal=OODGATE_STORE=redis://redis:6379/0
#   kubectl apply -f service.yaml
#
# The secret may also hold OODGATE_API_KEY and OODGATE_ADMIN_KEY.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: oodgate
spec:
  selector:
    matchLabels: { app: oodgate }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: oodgate }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      enableServiceLinks: false  # the service would set OODGATE_PORT to a tcp:// URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: oodgate
          image: registry.example.com/oodgate:0.1.0
          args: [serve, --drain-seconds, "10"]
          envFrom:
            - secretRef: { name: oodgate }
          ports:
            - { name: api, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: oodgate
spec:
  selector: { app: oodgate }
  ports:
    - { name: api, port: 80, targetPort: api }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: oodgate
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: oodgate }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oodgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: oodgate }
