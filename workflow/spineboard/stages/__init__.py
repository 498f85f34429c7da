"""The only modules that know flow2supera and SPINE."""
