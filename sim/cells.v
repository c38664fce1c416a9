// Models of the cells that deal in time or with pads, which Amaranth cannot express.
`timescale 1ps/1ps

// Measures its input, runs at MULTIPLY / DIVIDE times that rate, and locks a little later.
module pll_output #(parameter MULTIPLY = 1, DIVIDE = 1) (input reference, output reg o = 0, locked = 0);
  time first, half;
  initial begin
    repeat (2) @(posedge reference) first = $time;
    @(posedge reference) half = ($time - first) * DIVIDE / MULTIPLY / 2;
    repeat (41) #half o = !o;
    locked = 1;
    forever #half o = !o;
  end
endmodule

module EHXPLLL #(parameter CLKI_DIV = 1, CLKFB_DIV = 1, CLKOP_DIV = 8, CLKOS_DIV = 8, FEEDBK_PATH = "CLKOP",
  CLKOP_ENABLE = "ENABLED", CLKOS_ENABLE = "DISABLED", OUTDIVIDER_MUXA = "DIVA",
  CLKOP_CPHASE = 0, CLKOP_FPHASE = 0, CLKOS_CPHASE = 0, CLKOS_FPHASE = 0)
  (input CLKI, CLKFB, RST, STDBY, PHASESEL0, PHASESEL1, PHASEDIR, PHASESTEP, PHASELOADREG, PLLWAKESYNC, ENCLKOP,
   output CLKOP, CLKOS, LOCK);
  wire reference = CLKI && !RST && !STDBY && FEEDBK_PATH == "CLKOP";
  pll_output #(CLKFB_DIV, CLKI_DIV) primary (reference && CLKOP_ENABLE == "ENABLED", CLKOP, LOCK);
  pll_output #(CLKFB_DIV * CLKOP_DIV, CLKI_DIV * CLKOS_DIV) secondary (reference && CLKOS_ENABLE == "ENABLED", CLKOS, );
endmodule

module SB_PLL40_CORE #(parameter FEEDBACK_PATH = "SIMPLE", DIVR = 0, DIVF = 0, DIVQ = 0, FILTER_RANGE = 0)
  (input REFERENCECLK, RESETB, BYPASS, output PLLOUTGLOBAL, LOCK);
  pll_output #(DIVF + 1, (DIVR + 1) << DIVQ) primary (REFERENCECLK && RESETB && !BYPASS, PLLOUTGLOBAL, LOCK);
endmodule

module SB_PLL40_PAD #(parameter FEEDBACK_PATH = "SIMPLE", DIVR = 0, DIVF = 0, DIVQ = 0, FILTER_RANGE = 0)
  (input PACKAGEPIN, RESETB, BYPASS, output PLLOUTGLOBAL, LOCK);
  SB_PLL40_CORE #(FEEDBACK_PATH, DIVR, DIVF, DIVQ) core (PACKAGEPIN, RESETB, BYPASS, PLLOUTGLOBAL, LOCK);
endmodule

// Taps of 25 ps. An input always has some delay, which is its hold time.
module DELAYG #(parameter DEL_MODE = "USER_DEFINED", DEL_VALUE = 0) (input A, output reg Z);
  always @(A) Z <= #(25 * DEL_VALUE + 10) A;
endmodule

module IDDRX1F (input D, SCLK, RST, output reg Q0, Q1);
  reg rising, falling;
  always @(negedge SCLK) falling <= D;
  always @(posedge SCLK) {rising, Q0, Q1} <= {D, rising, falling};
endmodule

module ODDRX1F (input D0, D1, SCLK, RST, output reg Q);
  reg first, second, later;
  always @(SCLK) if (SCLK) {first, second, later, Q} <= {D0, D1, second, first}; else Q <= later;
endmodule

// Yosys's models of these use tristates, which do not simulate here. A pin that is not driven reads high.
module IB (input I, output O); assign O = I; endmodule
module OBZ (input I, T, output O); assign O = T || I; endmodule
