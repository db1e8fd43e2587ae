# mcpsup as a native sidecar (Kubernetes 1.29 or later): it starts before the agent and stops after
# it. It needs configmap.yaml. Only this pod can reach it, so it has no token, and --allow-any-user
# lets in an agent that runs as another user. With hostNetwork, or a proxy in the pod that forwards
# to loopback, others can reach it too: then set MCPSUP_TOKEN in place of that flag.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  # For the agent's stop, the drain and the servers' stop together.
  terminationGracePeriodSeconds: 60
  # Every server could read it.
  automountServiceAccountToken: false
  initContainers:
    - name: mcpsup
      image: mcpsup:local
      restartPolicy: Always
      args:
        [serve, -c, /etc/mcpsup/mcp.json, --listen, "127.0.0.1:8080", --allow-any-user,
         --drain-timeout, 5s]
      env:
        - { name: MCPSUP_LOG_FORMAT, value: json }
      # An httpGet probe comes from outside the pod, and cannot reach loopback.
      startupProbe:
        exec:
          command: [curl, -fsS, --noproxy, "*", "http://127.0.0.1:8080/readyz"]
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 60
      livenessProbe:
        exec:
          command: [curl, -fsS, --noproxy, "*", "http://127.0.0.1:8080/healthz"]
        timeoutSeconds: 5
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
  containers:
    - name: agent
      image: your-agent:local
      env:
        - { name: MCP_URL, value: "http://127.0.0.1:8080/mcp" }
  volumes:
    - { name: config, configMap: { name: mcpsup } }
    - { name: home, emptyDir: {} }
    - { name: tmp, emptyDir: {} }
