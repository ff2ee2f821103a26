import os

# A test must compile what it says it compiles, and leave the user's cache alone. The cache's own tests turn it on.
os.environ["GRAPHKILN_CACHE_MIB"] = "0"
