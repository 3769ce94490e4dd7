# Any image with Python 3.11 or newer, its venv module and useradd will do as the base.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/unsmear UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
# The dependencies get a layer of their own, which outlives changes to the source.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --frozen --no-dev --extra cluster --no-install-project
COPY . .
# Ready-made kernels fit only the numba that made them, so the build gets the locked one.
RUN /opt/uv/bin/uv export --frozen --quiet --no-dev --no-emit-project --no-hashes --output-file locked.txt \
    && /opt/uv/bin/uv pip install --python /opt/unsmear --no-deps --build-constraints locked.txt .

FROM ${BASE}
RUN useradd --uid 10001 --create-home unsmear && install -d -o unsmear /data
COPY --from=build /opt/unsmear /opt/unsmear
ENV PATH=/opt/unsmear/bin:$PATH \
    NUMBA_CACHE_DIR=/home/unsmear/kernels \
    UNSMEAR_HOST=0.0.0.0 \
    UNSMEAR_PORT=8000 \
    UNSMEAR_STORE=sqlite:////data/sessions.db
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', os.environ['UNSMEAR_PORT']); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["unsmear"]
CMD ["serve"]
