"""An emulated USRP N210 with an SBX daughterboard: a UDP peer that real UHD can drive."""
