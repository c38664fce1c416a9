"""The byte stream over UDP, with LiteEth's core for RGMII, ARP, ping and the headers."""
