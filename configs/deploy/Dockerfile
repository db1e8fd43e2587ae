# From the root of a clone: docker build -f configs/deploy/Dockerfile -t mcpsup:local .
FROM node:22-bookworm-slim

# curl is for probes of a sidecar on loopback.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 --user-group mcpsup

COPY pyproject.toml README.md requirements.lock /src/
COPY mcpsup /src/mcpsup
RUN python3 -m venv /opt/mcpsup \
    && /opt/mcpsup/bin/pip install --no-cache-dir -c /src/requirements.lock /src uv

# Only the home folder and /tmp are written to, by mcpsup, npx and uvx alike.
ENV PATH=/opt/mcpsup/bin:$PATH HOME=/home/mcpsup MCPSUP_HOME=/home/mcpsup/state
WORKDIR /home/mcpsup
# A number, which Kubernetes needs for runAsNonRoot.
USER 10001
EXPOSE 8080

# A killed server's children pass to PID 1, which must reap them.
ENTRYPOINT ["tini", "--", "mcpsup"]
# This address needs MCPSUP_TOKEN: docker run -e MCPSUP_TOKEN ...
CMD ["serve", "-c", "/etc/mcpsup/mcp.json", "--listen", "0.0.0.0:8080"]
