"""Seconds for SecretFlow HEU to load a 3072-bit public key and encrypt some sums."""

import pickle
import sys
import time

from heu import phe

key = pickle.dumps(phe.setup(phe.SchemaType.ZPaillier, 3072).public_key())
started = time.perf_counter()
encryptor = phe.setup(pickle.loads(key)).encryptor()
for value in range(int(sys.argv[1])):
    encryptor.encrypt_raw(10**30 + value)
print(time.perf_counter() - started)
