"""Each format holds a row of three cubes, with T = 300 + heat x at the nodes and p = heat x at the cells."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import meshio
import numpy as np
import pytest
from scipy.io import netcdf_file
from vtkmodules import vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkImageData, vtkRectilinearGrid, vtkStructuredGrid
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkIOLegacy import vtkDataSetWriter

from pyro_ops import InputError, read_data
from pyro_ops.data.files import read_coords
from pyro_ops.meshes.cells import cells_of

pytestmark = pytest.mark.filterwarnings("error::pyro_ops.ReliabilityWarning")
same = np.testing.assert_allclose
HEATS = np.array([10.0, 20.0, 40.0])
NODES = np.array([[x, y, z] for z in (0, 1) for y in (0, 1) for x in range(4)], float)
CUBES = np.array([0, 1, 5, 4, 8, 9, 13, 12]) + np.arange(3)[:, None]
CENTRES = np.array([[x, 0.5, 0.5] for x in (0.5, 1.5, 2.5)])
SIDES = [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [2, 3, 7, 6], [0, 4, 7, 3], [1, 2, 6, 5]]  # x runs last


def words(values):
    return " ".join(map(str, np.ravel(values)))


def array(name, values, kind="Float64"):
    components = np.shape(values)[1] if np.ndim(values) > 1 else 1
    head = f'type="{kind}" Name="{name}" NumberOfComponents="{components}" format="ascii"'
    return f"<DataArray {head}>{words(values)}</DataArray>"


def piece(nodes, cells, types, on_nodes=(), on_cells=(), more=""):
    lists = {"connectivity": np.concatenate(cells), "offsets": np.cumsum([*map(len, cells)]), "types": types}
    lists = "".join(array(name, values, "Int64") for name, values in lists.items())
    fields = [
        "".join(array(name, own, "UInt8" if "Ghost" in name else "Float64") for name, own in dict(f).items())
        for f in (on_nodes, on_cells)
    ]
    return (
        f'<Piece NumberOfPoints="{len(nodes)}" NumberOfCells="{len(cells)}">'
        f"<PointData>{fields[0]}</PointData><CellData>{fields[1]}</CellData>"
        f"<Points>{array('P', nodes)}</Points><Cells>{lists}{more}</Cells></Piece>"
    )


def xml(path, kind, body, version="1.0"):
    Path(path).write_text(f'<VTKFile type="{kind}" version="{version}"><{kind}>{body}</{kind}></VTKFile>\n')


def cubes(heat, which=slice(None), **on_cells):
    used, cells = np.unique(CUBES[which], return_inverse=True)
    cells, on_cells = cells.reshape(-1, 8), {"p": heat * CENTRES[which, 0]} | on_cells
    return piece(NODES[used], cells, [12] * len(cells), {"T": 300 + heat * NODES[used, 0]}, on_cells)


def by_vtk(kind, *settings):
    def write(path, heat):
        grid = {"RectilinearGrid": vtkRectilinearGrid, "StructuredGrid": vtkStructuredGrid}.get(
            kind, vtkImageData
        )()
        grid.SetDimensions(4, 2, 2)
        if kind == "RectilinearGrid":
            grid.x_coordinates, grid.y_coordinates, grid.z_coordinates = map(np.unique, NODES.T)
        if kind == "StructuredGrid":
            grid.SetPoints(vtkPoints(data=numpy_to_vtk(NODES, deep=True)))
        for number, name in enumerate(["k", "nut", "T", "omega"]):
            grid.point_data[name] = 100 + 100 * number + heat * NODES[:, 0]
        grid.cell_data["p"] = numpy_to_vtk(heat * CENTRES[:, 0], deep=True)
        if kind == "UnstructuredGrid":
            grid = vtkAppendFilter()(grid)  # of voxels
        writer = vtkDataSetWriter() if path.suffix == ".vtk" else getattr(vtkIOXML, f"vtkXML{kind}Writer")()
        for setting in settings:
            getattr(writer, setting)()
        writer.SetFileName(str(path))
        writer.SetInputData(grid)
        assert writer.Write()

    return write


def by_meshio(**options):
    def write(path, heat):
        fields = {"T": 300 + heat * NODES[:, 0]}, {"p": [heat * CENTRES[:, 0]]}
        fields[0]["tag"] = np.arange(16, dtype=np.int32)
        meshio.Mesh(NODES, [("hexahedron", CUBES.astype(np.int32))], *fields).write(path, **options)

    return write


def pieces(path, heat):
    xml(path, "UnstructuredGrid", cubes(heat, [0, 1]) + cubes(heat, [2]))


def polyhedra(path, heat):
    faces = [[6, *np.c_[[4] * 6, cube[SIDES]].ravel()] for cube in CUBES[[0, 2]]]
    more = array("faces", np.ravel(faces), "Int64") + array("faceoffsets", [31, -1, 62], "Int64")
    fields = {"T": 300 + heat * NODES[:, 0]}, {"p": heat * CENTRES[:, 0]}
    xml(path, "UnstructuredGrid", piece(NODES, CUBES, [42, 12, 42], *fields, more))


def parallel(path, heat):
    """Each piece has a stale copy of its neighbour's cell."""
    for number, (which, ghosts) in enumerate((([0, 1, 2], [0, 0, 1]), ([1, 2], [1, 0]))):
        p = np.where(ghosts, -1, heat * CENTRES[which, 0])
        xml(
            f"{path.stem}_{number}.vtu",
            "UnstructuredGrid",
            cubes(heat, which, p=p, vtkGhostType=ghosts),
            "2.0",
        )
    xml(
        path,
        "PUnstructuredGrid",
        '<PPointData><PDataArray type="Float64" Name="T"/></PPointData><PCellData><PDataArray type="Float64"'
        ' Name="p"/><PDataArray type="UInt8" Name="vtkGhostType"/></PCellData><PPoints><PDataArray'
        f' type="Float64" NumberOfComponents="3"/></PPoints><Piece Source="{path.stem}_0.vtu"/>'
        f'<Piece Source="{path.stem}_1.vtu"/>',
        "2.0",
    )


def multiblock(path, heat):
    xml(f"{path.stem}_0.vtu", "UnstructuredGrid", cubes(heat, [0, 1]))
    xml(f"{path.stem}_1.vtu", "UnstructuredGrid", cubes(heat, [2], wear=[heat]))
    items = (
        f'<DataSet index="{n}" name="{name}" file="{path.stem}_{n}.vtu"/>'
        for n, name in enumerate(["base", "tip"])
    )
    xml(path, "vtkMultiBlockDataSet", "".join(items))


def collection(path, heat, times=(1,)):
    for time in times:
        xml(f"{path.stem}_{time}.vtu", "UnstructuredGrid", cubes(heat * time))
    xml(
        path,
        "Collection",
        "".join(f'<DataSet timestep="{t}" file="{path.stem}_{t}.vtu"/>' for t in times[::-1]),
    )


def exodus(path, heat, times=(1,)):
    heats = heat * np.array(times)[:, None]
    with netcdf_file(path, "w", version=2) as file:
        file.api_version = file.version = np.float32(5.1)
        file.floating_point_word_size, file.file_size, file.title = 8, 1, "cubes"
        sizes = {"time_step": None, "len_string": 33, "len_name": 33, "num_dim": 3, "num_nodes": 16}
        sizes |= {"num_elem": 3, "num_el_blk": 2, "num_nod_var": 4, "num_elem_var": 1}
        sizes |= {"num_el_in_blk1": 2, "num_el_in_blk2": 1, "num_nod_per_el1": 8, "num_nod_per_el2": 8}
        for name, size in sizes.items():
            file.createDimension(name, size)

        def add(name, kind, axes, values):
            variable = file.createVariable(name, kind, axes.split())
            variable[:] = np.array(values, "S33").view("S1").reshape(-1, 33) if kind == "c" else values
            return variable

        add("time_whole", "d", "time_step", times)
        add("eb_status", "i", "num_el_blk", [1, 1])
        add("eb_prop1", "i", "num_el_blk", [1, 2]).name = "ID"
        add("name_nod_var", "c", "num_nod_var len_name", ["T", "disp_x", "disp_y", "disp_z"])
        add("name_elem_var", "c", "num_elem_var len_name", ["p"])
        add("vals_nod_var1", "d", "time_step num_nodes", 300 + heats * NODES[:, 0])
        for number, axis in enumerate("xyz"):
            add(f"coord{axis}", "d", "num_nodes", NODES[:, number])
            add(f"vals_nod_var{number + 2}", "d", "time_step num_nodes", heats * NODES[:, number])
        for block, which in ((1, [0, 1]), (2, [2])):
            add(
                f"connect{block}", "i", f"num_el_in_blk{block} num_nod_per_el{block}", CUBES[which] + 1
            ).elem_type = "HEX8"
            add(f"vals_elem_var1eb{block}", "d", f"time_step num_el_in_blk{block}", heats * CENTRES[which, 0])


def ensight(path, heat, times=(1,), binary=False):
    def write(name, *items):
        with Path(name).open("wb") as file:
            for item in items:
                if isinstance(item, str):
                    file.write(item.encode().ljust(80, b"\0") if binary else f"{item}\n".encode())
                elif (values := np.asarray(item)).dtype.kind == "f":
                    text = "".join(f"{value:12.5e}\n" for value in values.ravel())
                    file.write(values.astype("<f4").tobytes() if binary else text.encode())
                else:
                    text = "".join("".join(f"{n:10}" for n in row) + "\n" for row in np.atleast_2d(values))
                    file.write(values.astype("<i4").tobytes() if binary else text.encode())

    head = ["C Binary"] * binary + ["cubes", "cubes", "node id off", "element id off", "part", 1, "solid"]
    write(f"{path.stem}.geo", *head, "coordinates", 16, NODES.T, "hexa8", 3, CUBES + 1)
    for step, time in enumerate(times):
        write(f"{path.stem}.T{step}", "T", "part", 1, "coordinates", 300 + heat * time * NODES[:, 0])
        write(f"{path.stem}.p{step}", "p", "part", 1, "hexa8", heat * time * CENTRES[:, 0])
    path.write_text(
        f"FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: {path.stem}.geo\nVARIABLE\n"
        f"scalar per node: 1 T {path.stem}.T*\nscalar per element: 1 p {path.stem}.p*\nTIME\ntime set: 1\n"
        f"number of steps: {len(times)}\nfilename start number: 0\nfilename increment: 1\n"
        f"time values: {words(times)}\n"
    )


def openfoam(case, heat, times=(1,)):
    def write(name, kind, body):
        (file := case / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"FoamFile {{version 2.0; format ascii; class {kind}; object {file.name};}}\n{body}\n"
        )

    def listed(items):
        return f"{len(items)} (" + " ".join(map(str, items)) + ")"

    sides = [(0, 5), (1, 5), (2, 5), (0, 4), *((cube, side) for cube in range(3) for side in range(4))]
    write(
        "system/controlDict",
        "dictionary",
        "startTime 0; endTime 9; deltaT 1; writeControl timeStep; writeInterval 1;",
    )
    write("constant/polyMesh/points", "vectorField", listed([f"({words(node)})" for node in NODES]))
    write(
        "constant/polyMesh/faces", "faceList", listed([f"4({words(CUBES[c][SIDES[s]])})" for c, s in sides])
    )
    write("constant/polyMesh/owner", "labelList", listed([cube for cube, _ in sides]))
    write("constant/polyMesh/neighbour", "labelList", listed([1, 2]))
    patches = ["outlet {type patch; nFaces 1; startFace 2;}", "walls {type wall; nFaces 13; startFace 3;}"]
    write("constant/polyMesh/boundary", "polyBoundaryMesh", listed(patches))
    for time in (0, *times):
        write(
            f"{time}/p",
            "volScalarField",
            f"dimensions [0 2 -2 0 0 0 0];"
            f"internalField nonuniform List<scalar> {listed(heat * time * CENTRES[:, 0])};"
            f"boundaryField {{outlet {{type fixedValue; value uniform {heat * 3};}}"
            "walls {type zeroGradient;}}",
        )


FORMATS = {
    "raw.vtu": by_vtk("UnstructuredGrid", "SetCompressorTypeToNone", "EncodeAppendedDataOff"),
    "zlib.vtu": by_vtk("UnstructuredGrid", "EncodeAppendedDataOff", "SetHeaderTypeToUInt64"),
    "lz4.vtu": by_vtk("UnstructuredGrid", "SetCompressorTypeToLZ4"),
    "meshio.vtu": by_meshio(),
    "pieces.vtu": pieces,
    "polyhedra.vtu": polyhedra,
    "image.vti": by_vtk("ImageData"),
    "axes.vtr": by_vtk("RectilinearGrid"),
    "grid.vts": by_vtk("StructuredGrid"),
    "text.vtk": by_vtk("UnstructuredGrid"),
    "image.vtk": by_vtk("ImageData", "SetFileTypeToBinary"),
    "meshio.vtk": by_meshio(),
    "old.vtk": by_meshio(file_format="vtk42"),
    "parallel.pvtu": parallel,
    "blocks.vtm": multiblock,
    "one.pvd": collection,
    "cubes.exo": exodus,
    "text.case": ensight,
    "binary.case": lambda path, heat: ensight(path, heat, binary=True),
}


def runs(write, name, **options):
    for run, heat in enumerate(HEATS):
        write(Path(f"run{run}{Path(name).suffix}"), heat, **options)
    return f"run?{Path(name).suffix}".replace("?", "*")


def read(outputs, **options):
    np.save("heat.npy", HEATS[:, None])
    return read_data(inputs="heat.npy", outputs=outputs, **options)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_each_value_at_its_place(name):
    pattern = runs(FORMATS[name], name)
    on_nodes, on_cells = read(f"{pattern}:T"), read(f"{pattern}:p")
    same(np.unique(on_nodes.coords, axis=0), np.unique(NODES, axis=0))
    same(on_nodes.outputs, 300 + HEATS[:, None] * on_nodes.coords[:, 0].numpy())
    same(on_cells.coords, CENTRES)
    same(on_cells.outputs, HEATS[:, None] * CENTRES[:, 0])
    same(on_cells.mesh["points"][cells_of(on_cells.mesh).nodes].reshape(3, 8, 3).mean(1), CENTRES)


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused_in_silence(name, capfd):
    pattern = runs(FORMATS[name], name)
    for file in sorted(Path().glob("run1*"))[-1:]:
        file.write_bytes(file.read_bytes()[: file.stat().st_size * 4 // 5])
    with pytest.raises(InputError, match=r"run1\.\w+: it "):
        read(f"{pattern}:p")
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["parallel.pvtu", "blocks.vtm", "one.pvd", "text.case"])
def test_a_missing_piece_is_refused(name):
    pattern = runs(FORMATS[name], name)
    sorted(Path().glob("run1*"))[-1].unlink()
    with pytest.raises(InputError, match=r"run1\.\w+: it "):
        read(f"{pattern}:p")


def test_a_reader_that_would_complain_for_ever_is_stopped():
    Path("cut.case").write_text("FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: cut.geo\nVARIABLE\nscalar per ")
    with pytest.raises(InputError, match="damaged"):
        read_coords("cut.case")


@pytest.mark.parametrize("cells", [[[0, 1, 16]], [[0, -1, 2]], [[0, 1]]])
def test_cells_that_cannot_be_are_refused(cells):
    xml("bad.vtu", "UnstructuredGrid", piece(NODES, cells, [5]))
    with pytest.raises(InputError, match="damaged"):
        read_coords("bad.vtu")


@pytest.mark.parametrize(("kind", "size"), [(26, 15), (27, 13), (36, 8), (71, 10), (2, 5)])
def test_cells_of_higher_order_and_of_rarer_types(kind, size):
    xml("rare.vtu", "UnstructuredGrid", piece(NODES, [np.arange(size)], [kind], (), {"p": [1.0]}))
    found = read_coords("rare.vtu:centres")["centres"]
    same(found.values, [NODES[:size].mean(0)])
    assert cells_of(found.mesh).types.tolist() == [kind]


def test_pieces_that_list_their_fields_in_another_order():
    fields = {"a": [1.0], "b": [2.0]}
    parts = (piece(NODES, CUBES[:1], [12], (), own) for own in (fields, dict(reversed(fields.items()))))
    xml("two.vtu", "UnstructuredGrid", "".join(parts))
    same(read_coords("two.vtu:b")["b"].values, [2, 2])


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".pvtp"])
def test_a_flat_surface_of_polygons_with_a_value_missing(suffix):
    nodes, values = NODES[:8], [np.nan, *range(7)]
    Path("s.vtk").write_text(
        f"# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 8 float\n{words(nodes)}\n"
        "POLYGONS 2 11\n6 0 1 2 6 5 4\n3 2 3 7\nPOINT_DATA 8\n"
        + "".join(f"SCALARS {name} float\nLOOKUP_TABLE default\n{words(values)}\n" for name in ("k", "T%20K"))
        + "".join(f"TENSORS {name} float\n{words(range(72))}\n" for name in "RS")
    )
    polygons = array("connectivity", [0, 1, 2, 6, 5, 4, 2, 3, 7], "Int64") + array("offsets", [6, 9], "Int64")
    body = f"<PointData>{array('T K', values)}</PointData><Points>{array('P', nodes)}</Points>"
    body += f"<Polys>{polygons}</Polys>"
    xml("s.vtp", "PolyData", f'<Piece NumberOfPoints="8" NumberOfPolys="2">{body}</Piece>')
    fields = '<PPointData><PDataArray type="Float64" Name="T K"/></PPointData>'
    points = '<PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
    xml("s.pvtp", "PPolyData", f'{fields}{points}<Piece Source="s.vtp"/>')
    same(read_coords(f"s{suffix}:T K")["T K"].values, values)
    same(read_coords(f"s{suffix}:centres")["centres"].values, [[1, 0.5], [8 / 3, 1 / 3]], rtol=1e-6)
    if suffix == ".vtk":
        same(read_coords("s.vtk:T%20K")["T%20K"].values, values)
        same(read_coords("s.vtk:S[:,1,2]")["S[:,1,2]"].values, 9 * np.arange(8) + 5)


@pytest.mark.parametrize("binary", [False, True])
def test_a_surface_in_stl_gives_points(binary):
    meshio.Mesh(NODES, [("triangle", CUBES[:, [0, 1, 6]])]).write("part.stl", binary=binary)
    found = read_coords("part.stl")["part"].values
    same(np.unique(found, axis=0), np.unique(NODES[CUBES[:, [0, 1, 6]].ravel()], axis=0))
    whole = Path("part.stl").read_bytes()
    Path("part.stl").write_bytes(whole[:-50] if binary else whole[: whole.rindex(b"facet normal")])
    with pytest.raises(InputError, match="damaged"):
        read_coords("part.stl")


def test_a_block_by_name_and_a_field_that_others_lack():
    pattern = runs(multiblock, "b.vtm")
    same(read(f"{pattern}:wear").outputs, HEATS[:, None] * [np.nan, np.nan, 1])
    base = read(f"{pattern}:base/p")
    same(base.coords, CENTRES[:2])
    same(base.outputs, HEATS[:, None] * CENTRES[:2, 0])


@pytest.mark.parametrize(("write", "name"), [(collection, "s.pvd"), (exodus, "s.e"), (ensight, "s.case")])
def test_time_series(write, name):
    pattern = runs(write, name, times=(1, 2, 4))
    for outputs, times in (("T", [1, 2, 4]), ("T[1:]", [2, 4]), ("p", [1, 2, 4])):
        data = read(f"{pattern}:{outputs}")
        t, x = data.coords.T[:2].numpy()
        assert data.point_shape[0] == len(times) and data.coord_columns[0].name == "t"
        same(np.unique(t), times)
        same(data.values[..., 0], 300 * (outputs != "p") + HEATS[:, None] * t * x)
    for outputs, time in (("last/T", 4), ("T[1]", 2)):
        data = read(f"{pattern}:{outputs}")
        same(data.coords, NODES)
        same(data.outputs, 300 + time * HEATS[:, None] * NODES[:, 0])
    new = read_data(inputs="heat.npy", coords=pattern.replace("*", "0"), need_outputs=False)
    assert new.coords.shape == (48, 4)
    assert len(read_data(outputs=f"{pattern}:T", coords=f"{pattern}:points", trajectories=True)) == 6


def test_runs_with_times_of_their_own():
    for run, times in enumerate([(1, 2), (1, 3, 5), (2, 3)]):
        collection(Path(f"run{run}.pvd"), HEATS[run], times)
    data = read("run*.pvd:T")
    real = ~data.padding.numpy()
    t, x = data.coords.numpy().transpose(2, 0, 1)[:2]
    assert real.sum(1).tolist() == [32, 48, 32]
    same(data.values[..., 0].numpy()[real], (300 + HEATS[:, None] * t * x)[real])


def test_a_mesh_that_changes_size_in_time_has_only_its_last_step():
    pattern = runs(collection, "s.pvd", times=(1, 2))
    xml("run0_1.vtu", "UnstructuredGrid", cubes(1, [0]))
    with pytest.raises(InputError, match="changes size at time 2"):
        read(f"{pattern}:T")
    same(read(f"{pattern}:last/p").outputs, 2 * HEATS[:, None] * CENTRES[:, 0])


def test_exodus_keeps_its_nodes_at_rest_and_its_netcdf_names():
    pattern = runs(exodus, "s.e")
    moved = read(f"{pattern}:disp_")
    same(moved.coords, NODES)
    same(moved.outputs, HEATS[:, None, None] * NODES)
    by_netcdf = read(f"{pattern}:vals_nod_var1[-1]", coords=[f"{pattern}:coord{axis}" for axis in "xyz"])
    same(by_netcdf.outputs, read(f"{pattern}:T").outputs)


@pytest.mark.parametrize("lost", [4, 40])
def test_exodus_without_its_last_bytes_is_refused(lost):
    exodus(file := Path("cut.e"), 1, (1, 2))
    file.write_bytes(file.read_bytes()[:-lost])
    with pytest.raises(InputError, match="damaged"):
        read_coords("cut.e:points")


def test_openfoam_cases():
    for run, heat in enumerate(HEATS):
        openfoam(Path(f"cases/run{run}"), heat, (1, 2))
        Path(f"cases/run{run}/case.foam").touch()
    p = HEATS[:, None] * CENTRES[:, 0]
    for cases in ("cases", "cases/*", "cases/*/case.foam"):
        data = read(f"{cases}:p")
        same(data.coords, CENTRES)
        same(data.outputs, 2 * p)
    same(read("cases/*:steps/p").outputs, np.stack([p, 2 * p], 1))
    same(read_coords("cases/run0:centres")["centres"].values, CENTRES)
    walls = read("cases/*:walls/p")
    same(walls.outputs[:, 1:], 2 * HEATS[:, None] * walls.coords[1:, 0].numpy())
    same(walls.coords[0], [0, 0.5, 0.5])
    openfoam(Path("cases/run1/processor0"), HEATS[1], (1, 2, 3))
    same(read("cases/*:p").outputs, [[2], [3], [2]] * p)
    for time in "12":
        shutil.rmtree(f"cases/run2/{time}")
    with pytest.raises(InputError, match=r"run2.*has no"):
        read("cases/*:p")


def test_a_folder_of_runs_may_hold_their_geometry():
    runs(FORMATS["raw.vtu"], "a.vtu")
    Path("runs").mkdir()
    for file in Path().glob("*.vtu"):
        file.rename("runs" / file)
    Path("runs/part.stl").write_text("solid")
    assert read("runs:T").outputs.shape == (3, 16)


def test_a_crash_is_an_error_and_vtk_stays_out_of_the_program():
    FORMATS["raw.vtu"](Path("sound.vtu"), 1)
    script = """
import sys, threading
from pathlib import Path
from pyro_ops.meshes.process import VtkProcess
with VtkProcess() as vtk:
    vtk.call("last_step", Path("sound.vtu"))
    threading.Timer(0, vtk._child.kill).start()
    try:
        while True:
            vtk.call("last_step", Path("sound.vtu"))
    except RuntimeError as error:
        print(error)
    print(len(vtk.call("last_step", Path("sound.vtu")).blocks[""].points), "vtkmodules" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert re.fullmatch(r"VTK crashed.*\n16 False\n", done.stdout) and not done.stderr
