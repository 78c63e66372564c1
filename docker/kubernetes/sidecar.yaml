# The gate in a classifier's pod. The service points at the gate's proxy port, so the classifier's
# clients change nothing. It uses the secret that service.yaml describes.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: classifier
spec:
  replicas: 2
  selector:
    matchLabels: { app: classifier }
  template:
    metadata:
      labels: { app: classifier }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 135
      securityContext: { fsGroup: 10001 }
      # Your classifier goes here. As an init container that keeps running, it starts before the
      # gate and stops after it, so requests in flight can finish. On loopback, nothing outside the
      # pod can go round the gate.
      initContainers:
        - name: classifier
          image: registry.example.com/oodgate:0.1.0
          restartPolicy: Always
          command: [python, /opt/classifier.py, --host, 127.0.0.1, --port, "9000"]
          readinessProbe:  # its own readiness route, through the sidecar
            httpGet: { path: /readyz, port: 8080 }
            timeoutSeconds: 3
      containers:
        - name: oodgate
          image: registry.example.com/oodgate:0.1.0
          args: [serve, --drain-seconds, "10"]
          env:
            - { name: OODGATE_UPSTREAM, value: "http://127.0.0.1:9000" }
            - { name: OODGATE_PROXY_PORT, value: "8080" }
            - { name: OODGATE_MODE, value: shadow }  # enforce, once /drift looks right
          envFrom:
            - secretRef: { name: oodgate }
          ports:
            - { name: api, containerPort: 8000 }
            - { name: proxy, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:  # leave it out if traffic is to go on while the gate's models fail
            httpGet: { path: /readyz, port: api }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: classifier
spec:
  selector: { app: classifier }
  ports:
    - { name: http, port: 80, targetPort: proxy }
