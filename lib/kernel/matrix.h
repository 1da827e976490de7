// Small complex matrices that live on the stack.
#pragma once

#include <array>
#include <cmath>
#include <complex>

namespace gr::fdsic::kernel {

template <int CAPACITY>
class matrix
{
public:
    using value = std::complex<double>;

    matrix(int rows, int columns) : d_rows(rows), d_columns(columns)
    {
        std::fill_n(d_values, rows * columns, 0.0);
    }
    matrix(const matrix& other) { *this = other; }
    matrix& operator=(const matrix& other)
    {
        d_rows = other.d_rows, d_columns = other.d_columns;
        std::copy_n(other.d_values, d_rows * d_columns, d_values);
        return *this;
    }

    static matrix identity(int size)
    {
        matrix result(size, size);
        for (int i = 0; i < size; i++)
            result(i, i) = 1;
        return result;
    }

    value& operator()(int row, int column = 0)
    {
        return d_values[row * d_columns + column];
    }
    value operator()(int row, int column = 0) const
    {
        return d_values[row * d_columns + column];
    }

    matrix adjoint() const
    {
        matrix result(d_columns, d_rows);
        for (int i = 0; i < d_rows; i++)
            for (int j = 0; j < d_columns; j++)
                result(j, i) = std::conj((*this)(i, j));
        return result;
    }

    matrix operator*(const matrix& other) const
    {
        matrix result(d_rows, other.d_columns);
        for (int i = 0; i < d_rows; i++)
            for (int k = 0; k < d_columns; k++)
                for (int j = 0; j < other.d_columns; j++)
                    result(i, j) += (*this)(i, k) * other(k, j);
        return result;
    }

    // this = kept·this + weight·other
    matrix& blend(double kept, const matrix& other, double weight = 1)
    {
        for (int i = 0; i < d_rows * d_columns; i++)
            d_values[i] = kept * d_values[i] + weight * other.d_values[i];
        return *this;
    }
    matrix& operator-=(const matrix& other) { return blend(1, other, -1); }

    // this⁻¹·right, for a Hermitian matrix, by LDLᴴ. A direction in which rounding has
    // left it singular gets zero.
    matrix solve(matrix right) const
    {
        matrix lower = *this;
        std::array<double, CAPACITY> inverse_pivot;
        for (int j = 0; j < d_rows; j++) {
            const double pivot = lower(j, j).real();
            inverse_pivot[j] =
                pivot > 1e-14 * std::abs((*this)(j, j).real()) ? 1 / pivot : 0;
            for (int i = j + 1; i < d_rows; i++) {
                const value factor = lower(i, j) * inverse_pivot[j];
                for (int k = j + 1; k <= i; k++)
                    lower(i, k) -= factor * std::conj(lower(k, j));
                for (int c = 0; c < right.d_columns; c++)
                    right(i, c) -= factor * right(j, c);
            }
        }
        for (int j = d_rows - 1; j >= 0; j--) {
            for (int c = 0; c < right.d_columns; c++) {
                for (int i = j + 1; i < d_rows; i++)
                    right(j, c) -= std::conj(lower(i, j)) * right(i, c);
                right(j, c) *= inverse_pivot[j];
            }
        }
        return right;
    }

    // vᴴ·this⁻¹·v
    double inverse_form(const matrix& v) const
    {
        return (v.adjoint() * solve(v))(0).real();
    }

private:
    int d_rows, d_columns;
    union { // so that only those in use are ever touched
        value d_values[CAPACITY * CAPACITY];
    };
};

} // namespace gr::fdsic::kernel
