# From the root of the checkout:
#   docker build -f tools/docker/Dockerfile --build-arg VERSION=v1.2.3 -t sluice:v1.2.3 .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS="$TARGETOS" GOARCH="$TARGETARCH" \
    go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /image/sluice ./tools/sluice \
 && install -d -o 185 -g 0 -m 0775 /image/var/lib/sluice \
 && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image/ /
# The user of Spark's own images, so that the service can read executors' files.
USER 185:0
# Open to the network, so it starts only with a secret, client certificates or
# SLUICE_NO_AUTH=true.
ENV SLUICE_LISTEN=:7337 SLUICE_DIR=/var/lib/sluice
VOLUME /var/lib/sluice
EXPOSE 7337
ENTRYPOINT ["/sluice"]
CMD ["serve"]
