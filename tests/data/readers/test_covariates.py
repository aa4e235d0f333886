from tests.data.readers.helpers import read_panel


def test_covariate_types_are_inferred(write_file):
    text = "id,t,s,n,stray,zip,ok,site,dup,dup\n1,0,1,3,1.5,01234,TRUE,None,1,2\n"
    covariates = read_panel(write_file(text + "1,1,2,4,unknown,1234,FALSE,NA,1,2\n")).covariates
    assert covariates.iloc[0].tolist() == [0.0, 3, "1.5", "01234", True, "None", 1, 2]
    assert list(covariates)[-2:] == ["dup (1)", "dup (2)"]
    frame = {"id": 1, "t": [0, 1], "s": [1, 2], "odd": [[1], {"a": 2}], "mixed": [1.5, "x"]}
    assert read_panel(frame).covariates["mixed"].tolist() == ["1.5"]
