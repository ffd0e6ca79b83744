# One image for the service, the Dask scheduler, the workers and the Prefect server.
# Build it from the project's root: docker build -f deploy/Dockerfile -t texstore .
FROM python:3.14-slim-trixie AS build
RUN pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/texstore UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
# The dependencies come first, in a layer that a change to the code leaves as it is.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --extra raw --no-install-project
COPY . .
RUN uv sync --frozen --extra raw --no-editable

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home texstore && install -d -o texstore -g texstore /data /keys
COPY --from=build /opt/texstore /opt/texstore
# Work is spread over processes, so the numerical libraries get one thread each.
ENV PATH=/opt/texstore/bin:$PATH \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 10001
WORKDIR /data
EXPOSE 8000
# Without TEXSTORE_TOKEN it makes a token, and prints a link that carries it.
CMD ["texstore", "serve", "--host", "0.0.0.0"]
