# An image for `stillroom serve`, with the small install. docs/production.md says how to run it.
FROM python:3.11-slim AS build
WORKDIR /source
COPY LICENSE constraints.txt ./
COPY runtime runtime
COPY src src
# With openai, the server can also pass calls on to an LLM.
RUN python -m venv /opt/stillroom \
    && /opt/stillroom/bin/pip install --no-cache-dir --constraint constraints.txt ./runtime openai

FROM python:3.11-slim
COPY --from=build /opt/stillroom /opt/stillroom
# A model that is named by its Hub id is downloaded to HF_HOME.
ENV PATH=/opt/stillroom/bin:$PATH HF_HOME=/tmp/huggingface STILLROOM_CACHE=/tmp/stillroom
USER 65534
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["stillroom", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
