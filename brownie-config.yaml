project_structure:
  tests: tests/brownie

compiler:
  evm_version: shanghai
  solc:
    version: 0.8.39
    optimizer:
      enabled: true
      runs: 10000

networks:
  development:
    gas_price: 2 gwei
  ganache-cli:
    cmd_settings:
      evm_version: shanghai
      gas_limit: 30000000
