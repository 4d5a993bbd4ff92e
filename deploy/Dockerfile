# From the top of the repository: docker build -f deploy/Dockerfile -t runmeter .

# The full image has a C compiler, which Faust needs on ARM.
FROM python:3.15 AS build
# server-core leaves out the embedded engine, for use with a ClickHouse server.
ARG EXTRA=server
COPY . /source
RUN python -m venv /opt/runmeter \
    && /opt/runmeter/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[$EXTRA]"

FROM python:3.15-slim
RUN useradd --uid 10001 --create-home runmeter \
    && install -d -o runmeter -g runmeter -m 700 /data
COPY --from=build /opt/runmeter /opt/runmeter
ENV PATH=/opt/runmeter/bin:$PATH RUNMETER_HOME=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8470
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8470/readyz')"]
ENTRYPOINT ["runmeter"]
CMD ["up", "--host", "0.0.0.0"]
