export default {
  networks: { node: { type: "edr-simulated", hardfork: "amsterdam", transactionGasCap: false } },
};
