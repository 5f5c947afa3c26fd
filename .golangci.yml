version: "2"

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - mirror
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      disabled-checks:
        - ifElseChain
        # These two misread the code that cgo generates.
        - dupSubExpr
        - underef
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: file-length-limit
          arguments: [{max: 600}]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: var-declaration
  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer \S+\.Close\(\)'
      # Examples end as short programs do.
      - linters: [gocritic]
        text: exitAfterDefer
        path: _test\.go$
      # Outside the public API, a method that implements an interface needs no comment of its own.
      - linters: [revive]
        text: '^exported: exported (method|const)'
        path: ^internal/
      # There, one comment may also serve a group of types.
      - linters: [revive]
        text: '^exported: comment on exported type'
        path: ^internal/
      # Reflection reads these fields.
      - linters: [unused]
        text: '^field '
        path: ^internal/clayout/clayout_test\.go$
      # The linter misses calls of methods that another package promotes.
      - linters: [unused]
        text: '(\.lease|addressed) is unused'
      # A status is an error in the way that an errno is.
      - linters: [errname]
        text: '`Status'

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
