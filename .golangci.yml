version: "2"
linters:
  default: standard
  enable: [copyloopvar, errorlint, forbidigo, misspell, nolintlint, unconvert, usestdlibvars]
  settings:
    forbidigo:
      forbid:
        - pattern: '^[tbf]\.Skip'
          msg: use testenv.Missing, so that CI can turn the skip into a failure
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
