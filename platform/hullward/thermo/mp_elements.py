"""The total energies of the pure elements in the Materials Project, in eV/atom (GGA, uncorrected).

The data is the Materials Project's (CC BY 4.0; Jain et al., APL Mater. 1, 011002 (2013)): the lowest energy
of each element in February 2023, as kept by Matbench Discovery. That release has higher energies of Br, I,
Eu and Bi than earlier ones, by 0.035 to 0.084. The bundled reference counts from the earlier ones, so those
stand here, as kept by CAMD (Toyota Research Institute) and by Matbench Discovery in 2022.
"""

# fmt: off
MP_ELEMENTS = {
    "H": -3.3927, "He": -0.0091, "Li": -1.9089, "Be": -3.7394, "B": -6.6794, "C": -9.2287, "N": -8.3365,
    "O": -4.9467, "F": -1.9115, "Ne": -0.0259, "Na": -1.3225, "Mg": -1.6003, "Al": -3.7456, "Si": -5.4253,
    "P": -5.4133, "S": -4.1364, "Cl": -1.8485, "Ar": -0.0688, "K": -1.1104, "Ca": -2.0056, "Sc": -6.3325,
    "Ti": -7.8955, "V": -9.0839, "Cr": -9.6530, "Mn": -9.1620, "Fe": -8.4700, "Co": -7.1083, "Ni": -5.7801,
    "Cu": -4.0992, "Zn": -1.2597, "Ga": -3.0281, "Ge": -4.6230, "As": -4.6591, "Se": -3.4959, "Br": -1.6369,
    "Kr": -0.0567, "Rb": -0.9805, "Sr": -1.6895, "Y": -6.4665, "Zr": -8.5477, "Nb": -10.1013,
    "Mo": -10.8456, "Tc": -10.3606, "Ru": -9.2744, "Rh": -7.3643, "Pd": -5.1799, "Ag": -2.8326,
    "Cd": -0.9229, "In": -2.7517, "Sn": -4.0096, "Sb": -4.1290, "Te": -3.1433, "I": -1.5240, "Xe": -0.0362,
    "Cs": -0.8954, "Ba": -1.9190, "La": -4.9360, "Ce": -5.9331, "Pr": -4.7809, "Nd": -4.7681, "Pm": -4.7505,
    "Sm": -4.7186, "Eu": -10.2920, "Gd": -14.0761, "Tb": -4.6344, "Dy": -4.6068, "Ho": -4.5824,
    "Er": -4.5677, "Tm": -4.4758, "Yb": -1.5396, "Lu": -4.5210, "Hf": -9.9572, "Ta": -11.8578,
    "W": -12.9581, "Re": -12.4445, "Os": -11.2274, "Ir": -8.8384, "Pt": -6.0711, "Au": -3.2739,
    "Hg": -0.3037, "Tl": -2.3626, "Pb": -3.7126, "Bi": -3.8864, "Ac": -4.1212, "Th": -7.4139, "Pa": -9.5147,
    "U": -11.2914, "Np": -12.9478, "Pu": -14.2678,
}
# fmt: on
