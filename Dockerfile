# docs/serving.md says how to build and run this.
FROM python:3.11-slim

# torch's CPU build, which is several GB smaller. It goes first and alone, so that no other package picks its build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /src
COPY requirements.txt .
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" "$(grep '^torch==' requirements.txt)"
COPY pyproject.toml README.md LICENSE ./
COPY hf_bert_blend hf_bert_blend
RUN pip install --no-cache-dir --constraint requirements.txt ".[onnx,serve]" && useradd --create-home server

USER server
WORKDIR /home/server
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["bert-blend", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
