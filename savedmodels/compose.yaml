# Serves savedmodels/$MODEL, and picks up each new version. Run: MODEL=en-de docker compose up
services:
  translator:
    image: tensorflow/serving:2.20.0
    environment:
      MODEL_NAME: translator
    # Optional: the model needs no flags. These merge several clients' requests into one batch.
    command: ["--enable_batching", "--batching_parameters_file=/config/batching.config"]
    volumes:
      - ./${MODEL:-en-de}:/models/translator:ro
      - ./batching.config:/config/batching.config:ro
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
