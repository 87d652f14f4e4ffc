FROM python:3.11-slim AS build
RUN python -m venv /opt/latentia
ENV PATH=/opt/latentia/bin:$PATH
WORKDIR /source
COPY . .
ARG EXTRAS="[delta,export]"
RUN pip install --no-cache-dir --constraint constraints.txt ".$EXTRAS"
# Remove unused files: tests, extension sources, pip, and optional parts of Arrow and imagecodecs.
RUN cd /opt/latentia/lib/python3*/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && find . -type f -regex '.*\.\(c\|cc\|cpp\|h\|pxd\|pxi\|pyx\|a\)' -delete \
    && rm -rf pip pip-* setuptools* pkg_resources *distutils* /opt/latentia/bin/pip* \
        pyarrow/*flight* pyarrow/*gcs* pyarrow/*azure* \
        imagecodecs/_avif.* imagecodecs/_jpegxl.* imagecodecs/_sz3.* imagecodecs/_pcodec.* \
        imagecodecs.libs/libaom* imagecodecs.libs/libavif* imagecodecs.libs/libjxl* \
        imagecodecs.libs/libSZ3* imagecodecs.libs/libcpcodec*
RUN cd / && latentia compile --portable-kernels true

FROM python:3.11-slim
RUN useradd --uid 1000 --create-home latentia \
    && install --directory --owner latentia --mode 700 /data
COPY --from=build /opt/latentia /opt/latentia
ENV PATH=/opt/latentia/bin:$PATH \
    LATENTIA_HOST=0.0.0.0 \
    LATENTIA_PORT=8000 \
    LATENTIA_PORTABLE_KERNELS=true \
    LATENTIA_STORE=/data/models \
    LATENTIA_KEY_FILE=/data/api-key
USER latentia
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=10s CMD ["python", "-c", "import os, urllib.request as r; r.urlopen('http://127.0.0.1:' + os.environ['LATENTIA_PORT'] + '/health', timeout=5)"]
ENTRYPOINT ["latentia"]
CMD ["serve"]
