node:
  enableWindows: true
