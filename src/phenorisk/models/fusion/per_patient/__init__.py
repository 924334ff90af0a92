"""The published procedure, which gives every patient a coefficient. It is here to be reproduced, not used."""
