"""Configuration: server entries and their files, `.env`, proxies, settings and Pegboard's folders."""
