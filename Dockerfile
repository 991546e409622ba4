# Pegboard's gateway. See docs/deploy.md.
FROM python:3.12-slim AS build
# Such as postgres,redis
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/pegboard && /opt/pegboard/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.12-slim
RUN useradd --create-home --uid 10001 pegboard
COPY --from=build /opt/pegboard /opt/pegboard
ENV PATH=/opt/pegboard/bin:$PATH PORT=8080
USER 10001
WORKDIR /home/pegboard
EXPOSE 8080
# `exec` lets SIGTERM reach the gateway. Arguments of the container become its further options.
ENTRYPOINT ["sh", "-c", "exec pegboard serve --http --host 0.0.0.0 --port \"$PORT\" \"$@\"", "pegboard"]
