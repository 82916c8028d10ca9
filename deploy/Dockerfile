# From the repository's root: docker build -f deploy/Dockerfile -t kvtier:0.1.0 .

FROM debian:12-slim AS base
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
 && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /source
COPY . .
# It installs the Debian packages that the build needs.
RUN make wheel DIST=/wheels \
 && python3 -m venv /opt/kvtier \
 && /opt/kvtier/bin/pip install --no-cache-dir "$(echo /wheels/*.whl)[s3]"

FROM base
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/kvtier kvtier
COPY --from=build /opt/kvtier /opt/kvtier
# For an engine's image to install.
COPY --from=build /wheels /wheels
ENV PATH=/opt/kvtier/bin:$PATH
USER 10001:10001
ENTRYPOINT ["kvtier"]
CMD ["serve"]
