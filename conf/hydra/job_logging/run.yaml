version: 1
disable_existing_loggers: false
formatters:
  plain: { format: "%(message)s" }
  timed: { format: "%(asctime)s %(message)s" }
handlers:
  console: { class: logging.StreamHandler, formatter: plain, stream: ext://sys.stderr }
  file:
    class: logging.FileHandler
    formatter: timed
    encoding: utf-8
    filename: ${hydra.runtime.output_dir}/run.log
root: { level: WARNING, handlers: [console, file] }
loggers:
  uq_bench: { level: INFO }
