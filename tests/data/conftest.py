import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write text to a file, and return its path."""

    def write(text, encoding="utf-8", name="data.csv"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture
def write_workbook(tmp_path):
    """Write sheets of rows to an xlsx file, and return its path."""

    def write(**sheets):
        import xlsxwriter

        path = tmp_path / "data.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return path

    return write
