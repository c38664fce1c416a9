"""Has LiteEth generate its UDP core as Verilog."""

from ipaddress import IPv4Address

from liteeth.core import LiteEthUDPIPCore
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from litex.build.generic_platform import Pins, Subsignal
from litex.build.lattice import LatticeECP5Platform
from migen import ClockDomain, Module

from ..protocol import UDP_PORT, Connection
from .bridge import MODULE, NET_MHZ, STACK

_PADS = {
    "clocks": {"tx": 1, "rx": 1},
    "pads": {"tx_ctl": 1, "tx_data": 4, "rx_ctl": 1, "rx_data": 4},
}
_LOCAL_MAC = 0x02CC_0000_0000
"""The IP address fills the low bytes, so that boards on one cable differ."""


def stack_verilog(connection: Connection) -> str:
    """Only the pins and a FIFO run at 125 MHz. The rest takes four bytes a cycle, more slowly."""
    widths = {name: member.shape for name, member in STACK.members.items()}
    groups = _PADS | {"user": widths, "net": {"clk": 1, "rst": 1}}
    resources = [
        (group, 0, *(Subsignal(name, Pins(width)) for name, width in ports.items()))
        for group, ports in groups.items()
    ]
    platform = LatticeECP5Platform("LFE5U", resources, toolchain="trellis")
    clocks, pads, user, net = map(platform.request, groups)

    top = Module()
    top.clock_domains.cd_sys = domain = ClockDomain("sys")
    # LiteEth rounds down to its 25 ps taps.
    tx_delay, rx_delay = ((delay + 0.001) * 1e-9 for delay in connection.rgmii_delays)
    top.submodules.phy = phy = LiteEthPHYRGMII(
        clocks, pads, tx_delay=tx_delay, rx_delay=rx_delay, with_inband_status=False
    )
    top.submodules.core = core = LiteEthUDPIPCore(
        phy,
        mac_address=_LOCAL_MAC | int(IPv4Address(connection.ip)),
        ip_address=connection.ip,
        clk_freq=NET_MHZ * 10**6,
        dw=32,
        with_sys_datapath=True,
        with_ip_broadcast=False,
        tx_cdc_depth=16,  # a deeper one misses 125 MHz on the slowest grade
    )
    port = core.udp.crossbar.get_port(UDP_PORT, dw=32)
    source, sink = port.source, port.sink
    top.comb += [
        domain.clk.eq(net.clk),
        domain.rst.eq(net.rst),
        user.rx_valid.eq(source.valid),
        source.ready.eq(user.rx_ready),
        user.rx_data.eq(source.data),
        user.rx_ip.eq(source.ip_address),
        user.rx_port.eq(source.src_port),
        sink.valid.eq(user.tx_valid),
        user.tx_ready.eq(sink.ready),
        sink.data.eq(user.tx_data),
        sink.last.eq(user.tx_last),
        sink.last_be.eq(user.tx_last << 3),
        sink.length.eq(user.tx_length),
        sink.ip_address.eq(user.tx_ip),
        sink.dst_port.eq(user.tx_port),
        sink.src_port.eq(UDP_PORT),
    ]
    return platform.get_verilog(top, name=MODULE).main_source
