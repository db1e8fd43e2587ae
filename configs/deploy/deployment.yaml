# Replicas behind a Service. They need configmap.yaml, and this Secret:
#   kubectl create secret generic mcpsup \
#     --from-literal=token="$(openssl rand -hex 32)" --from-literal=secret="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcpsup
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: mcpsup }
  template:
    metadata:
      labels: { app: mcpsup }
    spec:
      # For preStop, the drain and the servers' stop together.
      terminationGracePeriodSeconds: 60
      # Every server could read it.
      automountServiceAccountToken: false
      containers:
        - name: mcpsup
          image: mcpsup:local
          args: [serve, -c, /etc/mcpsup/mcp.json, --listen, "0.0.0.0:8080", --drain-timeout, 25s]
          env:
            - name: MCPSUP_TOKEN
              valueFrom:
                secretKeyRef: { name: mcpsup, key: token }
            # With one key, every replica honours the others' legacy sessions.
            - name: MCPSUP_SECRET
              valueFrom:
                secretKeyRef: { name: mcpsup, key: secret }
            - { name: MCPSUP_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /readyz: mcpsup restarts failed servers itself.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port, so the Service must have stopped sending to it by then.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/mcpsup, readOnly: true }
            - { name: home, mountPath: /home/mcpsup }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: mcpsup } }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: mcpsup
spec:
  selector: { app: mcpsup }
  # For what needs sticky routing. Plain calls work without it.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8080, targetPort: http }
