FROM --platform=$BUILDPLATFORM golang:1.27-alpine AS build
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /walpost ./cmd/walpost

# Alpine brings root certificates, and wget for a health check.
FROM alpine:3.25
COPY --from=build /walpost /usr/local/bin/walpost
USER 65534:65534
ENV WALPOST_HTTP_ADDR=:9464
EXPOSE 9464
ENTRYPOINT ["walpost"]
CMD ["run"]
