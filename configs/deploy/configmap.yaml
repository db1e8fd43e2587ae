# The config of both deployment.yaml and sidecar.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mcpsup
data:
  mcp.json: |
    {
      // A new pod has empty caches, so its servers are downloaded first.
      "startupWait": "60s",
      "mcpServers": {
        "time": { "command": "uvx", "args": ["mcp-server-time"] }
      }
    }
